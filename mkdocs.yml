# For Zensical. `python docs/build_site.py` adds the spec pages and the recipes, and then runs it.
site_name: kvspec
site_description: What an LLM scheduler must do, checked against real engines
# This, and the theme's lack of a web font, let the site work from a folder with no network.
use_directory_urls: false
plugins: [search]
theme:
  variant: classic
  font: false
  features: [content.code.copy, navigation.sections, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
nav:
  - Start: [index.md, mamba-hang.md, limits.md]
  - Use: [usage.md, lint.md, ci.md, known-findings.md, scaling.md, diff.md, engines.md, plugins.md, other-engines.md, buckets.md, formats.md]
  - Extend: [architecture.md, contract.md, glossary.md, properties.md, reference.md, proofs.md, models.md, adapters.md]
  - Results: [findings.md, benchmark.md, measurements.md, speed.md]
