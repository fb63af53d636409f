"""The formulas again, in float64 NumPy, written from their definitions."""

import numpy as np
from scipy import spatial, special


def kernel(x, y, bandwidth):
  return np.exp(-spatial.distance.cdist(x, y, "sqeuclidean") / (2 * bandwidth**2))


def kulsif(known, auxiliary, bandwidth, regularization):
  m = len(auxiliary)
  system = kernel(auxiliary, auxiliary, bandwidth) / m + regularization * np.eye(m)
  v = np.linalg.solve(system, kernel(auxiliary, known, bandwidth).mean(1))

  def ratio(x):
    w = kernel(x, known, bandwidth).mean(1) - kernel(x, auxiliary, bandwidth) @ v / m
    return np.maximum(w / regularization, 0)

  return ratio


def nystrom(known, auxiliary, centers, bandwidth, regularization):
  cross = kernel(auxiliary, centers, bandwidth)
  system = cross.T @ cross / len(auxiliary) + regularization * kernel(
    centers, centers, bandwidth
  )
  a = np.linalg.lstsq(system, kernel(centers, known, bandwidth).mean(1), rcond=1e-15)[0]
  return lambda x: np.maximum(kernel(x, centers, bandwidth) @ a, 0)


def objective(coefficients, centers, known, auxiliary, bandwidth, regularization):
  """KuLSIF's J."""
  s, t, z = (
    kernel(x, centers, bandwidth) @ coefficients for x in (known, auxiliary, centers)
  )
  return np.mean(t**2) / 2 - s.mean() + regularization * coefficients @ z / 2


def auxiliary_weight(x, tau, beta):
  if x <= tau:
    return x + beta
  return (1 - beta / tau) * x + 2 * beta if x < 2 * tau else x


def unknown_weight(x, tau, beta):
  if x <= tau:
    return x + beta
  return -(tau + beta) / tau * x + 2 * tau + 2 * beta if x < 2 * tau else 0


def risks(known_logits, labels, auxiliary_logits, weights, gamma, mu):
  """Returns the auxiliary and the proxy risk."""
  s, t = (
    -special.log_softmax(np.asarray(x, float), 1)
    for x in (known_logits, auxiliary_logits)
  )
  r_s, r_t = s[np.arange(len(s)), labels].mean(), np.mean(weights * t[:, -1])
  return gamma * (r_s + max(r_t - s[:, -1].mean(), 0)), gamma * (r_s + mu * r_t)


def relative_error(found, expected):
  return np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)
