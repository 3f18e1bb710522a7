"""Checks, imports and runs the packages of survey/packages.txt, and writes the table of docs/libraries.md."""

import argparse
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import run

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LOGS = ROOT / ".cache/survey"
PAGE = ROOT / "docs/libraries.md"
MARK = "<!-- `make survey` writes what follows. -->\n"
PENLIGHT = ["-m", "penlight"]
OPT_OUTS = {
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NNCF_CI": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYANNOTE_METRICS_ENABLED": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "SCARF_NO_ANALYTICS": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "offline",
}
SETTINGS = {
    "TRITON_INTERPRET": "1",
    "KERAS_BACKEND": "torch",
    "DS_ACCELERATOR": "cpu",
    "OMP_NUM_THREADS": "1",
}


class Package(NamedTuple):
    name: str
    module: str
    job: str
    reason: str = ""

    @property
    def environment(self) -> Path:
        return ROOT / f".venv-{'survey' if self.job == 'apart' else self.job.partition('/')[0]}"

    @property
    def python(self) -> str:
        return str(self.environment / "bin/python")

    @property
    def extra_path(self) -> str:
        return str(self.environment / "apart" / self.name) if self.job == "apart" else ""


def installed(package: Package) -> importlib.metadata.Distribution:
    path = subprocess.check_output(
        [package.python, "-c", "import sys; print(*sys.path, sep='\\n')"], text=True
    )
    return next(
        iter(
            importlib.metadata.distributions(name=package.name, path=[package.extra_path, *path.splitlines()])
        )
    )


def missing_names(package: Package, distribution: importlib.metadata.Distribution) -> int:
    """What `penlight check` finds in the package's own files, tests aside."""
    files = [
        each.locate()
        for each in distribution.files
        if each.suffix == ".py" and not re.search(r"(^|/)tests?/", str(each))
    ]
    files = [each for each in files if b"torch" in each.read_bytes()]
    report = subprocess.run(
        [sys.executable, *PENLIGHT, "check", *files], capture_output=True, text=True
    ).stdout
    (LOGS / f"{package.name}.check.txt").write_text(report)
    return int(report.split()[-1])


def run_job(package: Package, suffix: str = "") -> None:
    """In an empty home, so that no job finds a model in a cache."""
    folder, _, name = package.job.partition("/")
    command = [*PENLIGHT, "run", HERE / "survey/job.py", package.name + suffix, package.module]
    if name:
        command = [HERE / "run.py", HERE / folder, "--only", name]
    log = LOGS / f"{package.name}{suffix}.txt"
    with tempfile.TemporaryDirectory() as home, log.open("w") as output:
        places = {"HOME": home, "HF_HOME": home, "PYTHONPATH": package.extra_path}
        env = os.environ | run.QUIET | OPT_OUTS | SETTINGS | places
        try:
            done = subprocess.run(
                [package.python, *command],
                cwd=home,
                env=env,
                stdout=output,
                stderr=output,
                timeout=run.SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise run.JobFailed(f"still running after {run.SECONDS} s") from None
    if not done.returncode:
        return
    text = log.read_text()
    if name:
        raise run.JobFailed(text.partition("\n")[0].removeprefix(name).strip())
    errors = re.findall(r"^[\w.]*(?:Error|Exception)\b.*", text, re.MULTILINE)
    stage = "the import" if "import_module(sys.argv[2])" in text else "the job"
    raise run.JobFailed(f"{stage} stops with {errors[-1] if errors else f'status {done.returncode}'}")


def outcome(package: Package) -> tuple[str, str]:
    """The result, and the error if the typical job fails. A function NAME_detour is then tried."""
    try:
        run_job(package)
    except run.JobFailed as failure:
        detour = f"def {package.name.replace('-', '_')}_detour("
        if any(detour in path.read_text() for path in HERE.glob("survey/jobs_*.py")):
            with suppress(run.JobFailed):
                run_job(package, "_detour")
                return "detour", str(failure)
        return "fails", str(failure)
    return "runs", ""


def survey(package: Package, with_check: bool) -> list[str]:
    """The package's row of the table."""
    if package.job == "none":
        return [package.name, "", "", "not run", package.reason]
    distribution = installed(package)
    result, error = outcome(package)
    print(f"{package.name:30}{result} {error}"[:300], flush=True)
    why = error and (package.reason or "`" + re.sub(r"\S*/\S*/|[|`]", "", error)[:120] + "`")
    lacking = str(missing_names(package, distribution)) if with_check else ""
    return [package.name, distribution.version, lacking, result, why]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", metavar="PACKAGE", help="run these jobs, and leave the table alone"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many to run at once")
    args = parser.parse_args()
    lines = (HERE / "survey/packages.txt").read_text().splitlines()
    packages = {
        each.name: each for each in (Package(*line.split(maxsplit=3)) for line in lines if line[0] != "#")
    }
    if unknown := set(args.only or ()) - packages.keys():
        parser.error(f"the survey has no package {min(unknown)}")
    LOGS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        rows = list(pool.map(lambda name: survey(packages[name], not args.only), args.only or packages))
    results = [row[3] for row in rows]
    ran, detours, failed, not_run = map(results.count, ("runs", "detour", "fails", "not run"))
    summary = (
        f"Of {len(rows)} packages, {ran} run their job, {detours} run it by a detour, {failed} fail, "
        f"and {not_run} are not run."
    )
    print(summary)
    if not args.only:
        rows = [
            ["Package", "Version", "Names lacking", "Result", "Reason"],
            ["---", "---", "--:", "---", "---"],
            *rows,
        ]
        table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        PAGE.write_text(f"{PAGE.read_text().partition(MARK)[0]}{MARK}\n{summary}\n\n{table}")


if __name__ == "__main__":
    main()
