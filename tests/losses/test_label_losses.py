import torch
import torch.nn.functional as F
from monai.losses import DiceLoss

from monai_ext.data.view import UNLABELED
from monai_ext.fields import warp
from monai_ext.losses import SegmentationLoss, WarpedDiceLoss
from tests.helpers import smooth_noise


def classes():
    return smooth_noise(2, 4, 12, 13, 14).argmax(1, keepdim=True).byte()


def one_hot(labels):
    return F.one_hot(labels[:, 0].long(), 4).movedim(-1, 1).float()


def test_warped_dice_agrees_with_warping_one_hot_maps():
    fixed, moving = classes(), classes()
    field = F.pad(smooth_noise(2, 3, 8, 9, 10, size=1.5), [2] * 6).requires_grad_()
    ours = WarpedDiceLoss()(field, fixed, moving)
    theirs = DiceLoss(include_background=False)(warp(one_hot(moving), field), one_hot(fixed))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    gradients = (torch.autograd.grad(loss, field)[0][..., 2:-2, 2:-2, 2:-2] for loss in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=0)


def test_a_pair_without_labels_has_no_loss():
    fixed = classes()
    assert WarpedDiceLoss()(torch.zeros(2, 3, 12, 13, 14), fixed, torch.full_like(fixed, UNLABELED)) == 0


def test_segmentation_loss_is_cross_entropy_plus_dice_over_the_known_voxels():
    logits, truth = torch.randn(2, 4, 12, 13, 14), classes()
    dice = DiceLoss(include_background=False, softmax=True, batch=True)(logits[..., :9], one_hot(truth[..., :9]))
    expected = dice + F.cross_entropy(logits[..., :9], truth[:, 0, ..., :9].long())
    truth[..., 9:] = UNLABELED
    torch.testing.assert_close(SegmentationLoss()(logits, truth), expected, atol=2e-3, rtol=0)


def test_classes_that_a_scan_does_not_label_add_up_to_its_background():
    logits, classes = torch.randn(2, 4, 3, 3, 3), torch.randint(4, (2, 1, 3, 3, 3))
    classes[0][classes[0] == 2] = 0
    merged = logits.clone()
    merged[0, 0], merged[0, 2] = logits[0, [0, 2]].logsumexp(0), -1e4
    is_labeled = torch.tensor([[False, True, False, True], [True] * 4])
    torch.testing.assert_close(SegmentationLoss()(logits, classes, is_labeled), SegmentationLoss()(merged, classes))
