"""What classifiers add to the training loop: their settings, batches, losses and the SVM."""
