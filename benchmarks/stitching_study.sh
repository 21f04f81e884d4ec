#!/usr/bin/env bash
# The scarce-data study in docs/training.md: stitching_study.sh CRC_CSV OUT. Run it again to resume.
set -euo pipefail
data=$1 out=$2
scarce=(--train-per-class 30 --per-class 30 --size 96 --epochs 6 --learning-rate 1e-3)
b0=(--backbone efficientnet_b0)

pass-ray sweep "$data" "$out/b0" "${scarce[@]}" "${b0[@]}" --method none oversample cutmix rec slic
pass-ray sweep "$data" "$out/robust" "${scarce[@]}" "${b0[@]}" --recipe robust --method none oversample slic --parts 4

# Two more choices of held-out slides, as test/validation. Each leaves every class in training.
for fold in 03/05,01 06,01/03; do
  name=$out/fold-${fold//[,\/]/-}
  [[ -e $name.csv ]] || python - "$data" "$fold" >"$name.csv" <<'PYTHON'
import pathlib, sys, pandas
rows = pandas.read_csv(sys.argv[1], dtype=str)
test, validation = (part.split(",") for part in sys.argv[2].split("/"))
splits = dict.fromkeys(test, "test") | dict.fromkeys(validation, "validation")
rows["split"] = rows["group"].map(splits).fillna("train")
rows["path"] = f"{pathlib.Path(sys.argv[1]).resolve().parent}/" + rows["path"]
rows.to_csv(sys.stdout, index=False)
PYTHON
  pass-ray sweep "$name.csv" "$name" "${scarce[@]}" "${b0[@]}" --seeds 1 \
    --recipe paper robust --method none oversample slic --parts 4
done

pass-ray sweep "$data" "$out/resnet50" --backbone resnet50 --seeds 1 \
  --train-per-class 30 --per-class 30 --size 96 --epochs 3 --learning-rate 5e-4
