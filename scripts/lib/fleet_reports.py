"""Grows one real report into those of a fleet of eight-GPU nodes, and prints the faults planted among them.

usage: fleet_reports.py REPORT NODES DIRECTORY
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

PACKAGES = 1500
FINDINGS = 200
NICS = [f"mlx5_ib{index}" for index in range(8)]
GPUS = [f"gpu{index}" for index in range(8)]


def measurement(name: str, subject: str, unit: str, typical: float, topology: str | None) -> dict[str, Any]:
    level = random.gauss(typical, typical / 100)
    samples = sorted(random.gauss(level, typical / 200) for _ in range(5))
    settings = {"transport": "InfiniBand RC", "mtu": 4096, "qps": 1, "queue_depth": 128}
    method = {"tool": "imgvet", "topology": topology, "software": False, "settings": settings}
    return {"name": name, "subject": subject, "bytes": 8 << 20, "unit": unit, "value": samples[2],
            "samples": samples, "verified": True, "method": method}


def measurements(is_slow: bool) -> list[dict[str, Any]]:
    return [
        *(measurement("rdma.write", nic, "Gb/s", 195 if is_slow and nic == NICS[3] else 390, topology)
          for nic in NICS for topology in ("loopback", "two-host")),
        *(measurement(f"gpu.{copy}", gpu, "GB/s", 52, None) for gpu in GPUS for copy in ("host_to_device", "device_to_host")),
        *(measurement("gpu.device_to_device", f"{a} {b}", "GB/s", 370, None) for a in GPUS for b in GPUS if a != b),
    ]


def main(real: Path, nodes: int, directory: Path) -> None:
    random.seed(nodes)
    report = json.loads(real.read_text())
    packages = report["inventory"]["packages"]
    packages.update({f"libfiller{index}": f"1.{index}.0-1ubuntu1" for index in range(PACKAGES - len(packages))})
    report["findings"] = (report["findings"] * FINDINGS)[:FINDINGS]
    kernel = report["inventory"]["kernel"]
    names = [f"gpu{index:05}" for index in range(nodes)]
    planted = {"missing": names[7::200], "odd": names[11::100], "slow": names[13::100]}
    directory.mkdir()
    for name in sorted(set(names) - set(planted["missing"])):
        report["run"]["slurm"] = {"id": "1.0", "node": name, "nodes": f"gpu[00000-{nodes - 1:05}]"}
        report["inventory"]["kernel"] = f"{kernel}-{name}" if name in planted["odd"] else kernel
        report["measurements"] = measurements(name in planted["slow"])
        (directory / f"{name}.json").write_text(json.dumps(report, indent=2))
    print(json.dumps(planted, separators=(",", ":")))


main(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
