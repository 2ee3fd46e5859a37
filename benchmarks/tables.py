"""Markdown tables, printed a line at a time so that a long run shows its progress."""


def line(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(title, *columns):
    print(f"\n### {title}\n")
    line(*columns)
    print("|" + "---|" * len(columns))


def figure(value):
    """Three digits, or all those of a whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def cost(value, unit="s"):
    if unit == "bytes":
        return f"{figure(value / 2**20)} MiB"
    if unit == "requests/s":
        return f"{figure(1 / value)}/s"
    return f"{figure(value)} s" if value >= 1 else f"{figure(value * 1000)} ms"


def verdict(met):
    return "met" if met else "**not met**"
