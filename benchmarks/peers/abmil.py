"""torchmil's gated ABMIL, one bag a step, on the folds of `pass-ray mil`. It uses one core."""

import json
import sys
import time

import numpy as np
import torch
from torchmil.models import ABMIL

EPOCHS = (10, 20)  # 40 scored no better.


def main(path):
    """Prints the seconds, and each bag's and each tile's held-out score, after each of EPOCHS."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    data = np.load(path)
    features, bag_of_tile, folds = data["features"], data["bag_of_tile"], data["folds"]
    targets = torch.tensor(data["targets"]).float()[:, None]
    found = {
        epochs: {"seconds": 0.0, "bags": [0.0] * len(folds), "tiles": [[]] * len(folds)}
        for epochs in EPOCHS
    }
    for fold in np.unique(folds):
        started = time.process_time()
        training = features[folds[bag_of_tile] != fold]
        standard = (features - training.mean(0)) / training.std(0)
        bags = [torch.tensor(standard[bag_of_tile == bag])[None] for bag in range(len(folds))]
        model = ABMIL(features.shape[1:], gated=True)
        optimiser = torch.optim.Adam(model.parameters(), 1e-4)
        rng = np.random.default_rng(fold)
        for epoch in range(1, max(EPOCHS) + 1):
            for bag in rng.permutation(np.flatnonzero(folds != fold)):
                optimiser.zero_grad()
                sum(model.compute_loss(targets[bag], bags[bag])[1].values()).backward()
                optimiser.step()
            if epoch in EPOCHS:
                for bag in np.flatnonzero(folds == fold):
                    with torch.no_grad():
                        logit, attention = model.predict(bags[bag])
                    found[epoch]["bags"][bag] = logit.item()
                    found[epoch]["tiles"][bag] = attention[0].tolist()
                found[epoch]["seconds"] += time.process_time() - started
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
