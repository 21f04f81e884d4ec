"""Files: manifests, images, slides, annotations and run folders."""
