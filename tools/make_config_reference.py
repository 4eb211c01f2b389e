"""Write docs/config.md from the config's schema."""

from pathlib import Path

from speechkit.config.manual import reference

if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs/config.md").write_text(reference(), encoding="utf-8")
