"""Pictures and pages of registrations."""

from monai_ext.visualize.heading import Heading
from monai_ext.visualize.index import write_index
from monai_ext.visualize.points import draw_driving_points
from monai_ext.visualize.report import write_report

__all__ = ["Heading", "draw_driving_points", "write_index", "write_report"]
