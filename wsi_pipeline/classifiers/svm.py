"""Fit an RBF SVM with scikit-learn, and keep it as tensors."""

import math
import time
from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC
from torch import Tensor

from wsi_pipeline.classifiers.folds import grouped_folds
from wsi_pipeline.classifiers.networks.classifier import Rescale, SupportVectorMachine
from wsi_pipeline.classifiers.search import minimise
from wsi_pipeline.classifiers.settings import Recipe
from wsi_pipeline.core.boxes import Indices

SEARCH_ROWS = 2000
"""An SVM's cost grows with the square of its rows, so the search uses no more than these."""
SEARCH_FOLDS = 3
KERNEL_ROWS = 5000
"""Up to so many rows, all classes share one kernel matrix. It takes 200 MB, and is far quicker than LIBSVM's own."""


def fit_svm(
    features: Tensor, targets: Indices, groups: Sequence[str], classes: int, recipe: Recipe, deadline: float
) -> SupportVectorMachine:
    """C and gamma are chosen by grouped cross-validation within these rows, until `deadline` at the latest."""
    rescale = Rescale(features.shape[1])
    rescale.set(features.amin(0), features.amax(0) - features.amin(0))
    scaled = rescale(features)
    rows = np.random.default_rng(recipe.seed).permutation(len(targets))[:SEARCH_ROWS]
    some, truth = scaled[rows], targets[rows]
    folds = grouped_folds(truth, [groups[row] for row in rows.tolist()], SEARCH_FOLDS, recipe.seed)

    def held_out_margins(point: np.ndarray) -> np.ndarray:
        margins = np.zeros((len(rows), classes))
        for training, held_out in folds:
            margins[held_out] = machine(some[training], truth[training], classes, *2.0**point)(some[held_out]).numpy()
        return margins

    def cost(point: np.ndarray) -> float:
        if time.monotonic() > deadline:
            return 2  # worse than any point that was tried
        margins = held_out_margins(point)
        return float(np.mean(margins.argmax(1) != truth) + 1e-4 * _log_loss(margins, truth))  # the loss breaks ties

    point = np.array([0, -math.log2(features.shape[1])])  # LIBSVM's defaults
    if recipe.search != "none" and (untuned := cost(point)) < 2:
        found = minimise(cost, recipe.search, recipe.seed)
        deadline = math.inf
        point = found if cost(found) < untuned else point
    margins = held_out_margins(point)
    svm = machine(scaled, targets, classes, *2.0**point)
    svm.rescale = rescale
    svm.sharpness.fill_(minimize_scalar(lambda sharpness: _log_loss(sharpness * margins, truth), bounds=(0.1, 5)).x)
    return svm


def machine(features: Tensor, targets: Indices, classes: int, c: float, gamma: float) -> SupportVectorMachine:
    """Its logits are the margins. A class without examples has the margin −1 everywhere."""
    coefficients = np.zeros((len(targets), classes))
    intercepts = np.where(np.isin(np.arange(classes), targets), 1.0, -1.0)
    shared = len(targets) <= KERNEL_ROWS
    inputs = rbf_kernel(features.double().numpy(), gamma=gamma) if shared else features.numpy()
    for target in range(classes):
        if 0 < np.sum(targets == target) < len(targets):
            fitted = SVC(C=c, gamma=gamma, kernel="precomputed" if shared else "rbf").fit(inputs, targets == target)
            coefficients[fitted.support_, target], intercepts[target] = fitted.dual_coef_[0], fitted.intercept_[0]
    support = coefficients.any(1)
    svm = SupportVectorMachine(features.shape[1], int(support.sum()), classes)
    svm.vectors.copy_(features[torch.as_tensor(support)])
    svm.coefficients.copy_(torch.from_numpy(coefficients[support]))
    svm.intercepts.copy_(torch.from_numpy(intercepts))
    svm.gamma.fill_(gamma)
    return svm


def _log_loss(logits: np.ndarray, targets: Indices) -> float:
    return float(-log_softmax(logits, 1)[np.arange(len(targets)), targets].mean())
