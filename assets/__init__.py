"""Files that ship with the product: the catalog, the stylesheet, calibration text and the recorded example runs."""

from pathlib import Path

FOLDER = Path(__file__).parent
WEB = FOLDER / "web"  # What runs in a browser.
CALIBRATION = FOLDER / "calibration.yaml"
