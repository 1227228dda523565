"""Times crosskern's backends against ONNX Runtime, OpenVINO and PyTorch: `python -m bench --help`."""

import os

# Both libraries read these when they are imported, which the modules of this package do after this point.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
