"""The `spotatlas` command. The work itself is done by `snakemake`."""

import argparse
import sys
from importlib.metadata import version
from pathlib import Path

from spotatlas.core.errors import UserError


def _init(arguments: argparse.Namespace) -> None:
    from spotatlas.cli.scaffold import init_project

    for path in init_project(arguments.folder, runs=arguments.runs):
        print(f"Kept {path}, which was there already.")
    print(
        f"Edit config/config.yaml and config/samples.tsv in {arguments.folder}. Then, there: snakemake plan --cores 2"
    )


def _demo(_: argparse.Namespace) -> None:
    from spotatlas.cli.simulate import write_demo

    if not Path("demo/reference.h5ad").exists():  # it is written last; new files would make the workflow start over
        write_demo(Path("demo"))
    print("The simulated sections and reference are in demo/. Now: snakemake --cores all")


def _tutorial(_: argparse.Namespace) -> None:
    from spotatlas.cli.tutorial import write_tutorial_data

    write_tutorial_data(Path("data"))
    print("The tutorial's spots are in data/spatial.h5ad, and its reference is data/reference.h5ad.")


def _doctor(arguments: argparse.Namespace) -> None:
    from spotatlas.cli.doctor import examine

    all_passed = True
    for passed, finding in examine(gpu=arguments.gpu or bool(arguments.profile), profile=arguments.profile):
        print("ok  " if passed else "FAIL", finding, flush=True)
        all_passed &= passed
    sys.exit(0 if all_passed else 1)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="spotatlas", description="Set up a project, which snakemake then runs.")
    parser.add_argument("--version", action="version", version=version("spotatlas"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    init = commands.add_parser("init", help="make a project folder; no existing file is replaced")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.add_argument("--runs", type=Path, help="fill in the sample sheet from this folder of Space Ranger runs")
    init.set_defaults(run=_init)
    commands.add_parser("demo", help="write the simulated data that a new project names").set_defaults(run=_demo)
    commands.add_parser("tutorial", help="download the tutorial's data into data/").set_defaults(run=_tutorial)
    doctor = commands.add_parser("doctor", help="check versions, the config, and that Slurm takes the jobs")
    doctor.add_argument("--gpu", action="store_true", help="also send one short job that tries all that a fit needs")
    doctor.add_argument("--profile", help="the profile to send it through (default: slurm-gpu, or else local-gpu)")
    doctor.set_defaults(run=_doctor)

    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except UserError as error:
        sys.exit(str(error))
