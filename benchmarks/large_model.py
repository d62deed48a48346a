"""SmolLM3-3B on the CPU: time and peak memory to build and check. Olive's own int4 export does not finish in 24 GB."""

from argparse import ArgumentParser

from benchmarks.harness import Scorecard, run


def main() -> None:
    parser, card = ArgumentParser(description=__doc__), Scorecard()
    parser.add_argument("--precision", default="int4-rtn,q4_k_m,int8,int4")
    options = "--precision", parser.parse_args().precision, "--measure", "none"
    for variant in run("HuggingFaceTB/SmolLM3-3B", *options).variants:
        card.note(
            variant.name, f"{variant.size_bytes / 1e9:.2f} GB; {'; '.join(c.detail for c in variant.checks[-2:])}"
        )
        card.target(f"{variant.name}: peak GB", variant.peak_memory_bytes / 1e9, at_most=12)
        what, minutes = f"{variant.name}: minutes, export included", (variant.build_s + variant.check_s) / 60
        if variant.precision == "int4":
            card.note(what, f"{minutes:.3g}")
        else:
            card.target(what, minutes, at_most=10)
    card.finish()


if __name__ == "__main__":
    main()
