"""Prints the shell steps of a GitHub Actions workflow or an Azure pipeline as JSON, by name."""

import json
import sys
from typing import Any

import yaml

pipeline: dict[str, Any] = yaml.safe_load(sys.stdin)
steps: list[dict[str, Any]] = pipeline.get("steps") or pipeline["jobs"]["image"]["steps"]
json.dump({step.get("name") or step.get("displayName"): step.get("run") or step.get("bash") for step in steps}, sys.stdout)
