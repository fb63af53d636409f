import chex
import jax
import numpy as np
import pytest
from scipy import spatial

import aosr
from aosr.detector import calibration
from tests import samples

KEY = jax.random.key(0)
X, Y = samples.blobs(90)


class VariantsTest(chex.TestCase):
  @chex.all_variants(without_device=False)
  def test_p_values_count_ties_against_rejection(self):
    found = self.variant(aosr.conformal_p_values)(
      np.array([2.0, 1, 2, 3]), np.arange(5.0)
    )
    np.testing.assert_allclose(found, [1, 1, 0.8, 0.4, 0.2])

  @chex.variants(with_jit=True, with_pmap=True)
  def test_box_fills_the_widened_bounding_box(self):
    rows = self.variant(lambda x: aosr.box_sampler(KEY, x, 4001))(X)
    margin = 0.1 * np.ptp(X, axis=0)
    np.testing.assert_allclose(rows.min(0), X.min(0) - margin, atol=0.03)
    np.testing.assert_allclose(rows.max(0), X.max(0) + margin, atol=0.03)


def test_p_values_are_valid_with_many_ties_and_equal_the_hosts(rng):
  scores = rng.integers(0, 6, (4000, 20)).astype(np.float32)
  p = np.asarray(jax.vmap(aosr.conformal_p_values)(scores[:, 1:], scores[:, 0]))
  assert all(np.mean(p <= rate) <= rate for rate in (0.05, 0.1, 0.3))
  np.testing.assert_allclose(
    p[:50], [calibration.p_values(np.sort(s[1:]), s[:1])[0] for s in scores[:50]], 1e-6
  )


def test_the_mixture_has_mass_near_the_data_where_the_box_has_none(rng):
  x = rng.normal(size=(500, 20))
  near = [
    np.mean(spatial.distance.cdist(sampler(KEY, x, 1001), x).min(1) < 3.5)
    for sampler in (aosr.box_sampler, aosr.mixture_sampler)
  ]
  assert near[0] < 0.01 < 0.3 < near[1]


@pytest.mark.parametrize("rotations", [True, False])
def test_image_sampler_turns_images_only_if_allowed(rotations, rng):
  image = rng.random((8, 8, 2), np.float32)
  drawn = np.asarray(aosr.image_sampler(KEY, image[None], 61, rotations=rotations))
  assert drawn.shape == (61, 8, 8, 2)
  assert image.min() - 1e-6 <= drawn.min() and drawn.max() <= image.max() + 1e-6
  turned = [np.rot90(view, k) for view in (image, image[::-1]) for k in range(4)][1:]
  assert sum(np.allclose(a, b) for a in drawn for b in turned) == 30 * rotations


def test_references_blend_the_nearest_row_with_the_mean():
  references = aosr.choose_references(X[:48], Y[:48], 3, limit=48)
  queries, floor = samples.blobs(7, seed=1)[0], references.args[0].floor
  for c in range(3):
    own = X[:48][Y[:48] == c]
    near, central = (
      np.log(spatial.distance.cdist(queries, rows).min(1) ** 2 + floor) / 2
      for rows in (own, [own.mean(0)])
    )
    expected = near * 2 / 3 + central / 3
    np.testing.assert_allclose(references(queries)[:, c], expected, atol=1e-4)
  assert len(aosr.choose_references(X, Y, 3, limit=30).args[0].rows()) == 30


def test_a_small_class_keeps_its_own_rows_and_their_mean(rng):
  x, y = np.float32(rng.normal(size=(3020, 4))), np.repeat([0, 1], [20, 3000])
  kept = aosr.choose_references(x, y, 2).args[0]
  np.testing.assert_array_equal(kept.rows(0), x[:20])
  np.testing.assert_allclose(kept.means, [x[:20].mean(0), x[20:].mean(0)], atol=1e-6)
  assert kept.blocks[..., 0].size < 1.2 * len(x)


@pytest.mark.parametrize("logit_margin", [False, True])
def test_fusion_adds_standardised_terms_and_distrusts_far_logits(logit_margin, rng):
  logits, distances = 3 * rng.normal(size=(200, 3)), rng.normal(size=(200, 2))
  fusion = aosr.fit_fusion(logits, distances, logit_margin=logit_margin)
  margins = distances - distances[:, ::-1], logits.mean(1)[:, None] - logits[:, :2]
  terms = logits[:, 2:] - logits[:, :2], distances, margins[logit_margin]
  head, near, margin = ((t - t.min(1).mean()) / t.min(1).std() for t in terms)
  margin = np.maximum(margin, near - 4) if logit_margin else margin
  expected = np.maximum(head, near - 4) + near + margin
  np.testing.assert_allclose(fusion(logits, distances), expected, atol=1e-4)
  assert (
    fusion(np.array([[1e9, 0, -1e9]]), np.full((1, 2), 12.0)).min()
    > expected.min(1).max()
  )
