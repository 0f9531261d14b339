site_name: dsurv
site_description: Regularised survival models for Python, with a compiled core
site_dir: build/site
use_directory_urls: false  # so that the pages also open from the disk
exclude_docs: hooks/
hooks:
  - docs/hooks/pages.py
watch: [README.md, dsurv]

nav:
  - Home: index.md
  - Start:
      - Installing: install.md
      - "Example: unemployment": example-unemployment.md
      - "Example: a synthetic cohort": example-synthetic.md
      - from-r.md
  - Data:
      - Outcomes and covariates: data.md
      - tables.md
  - Models:
      - discrete.md
      - selection.md
      - causes.md
      - frailty.md
      - aalen.md
  - Using a fit:
      - predictions.md
      - metrics.md
      - saving.md
  - Simulation:
      - studies.md
      - papers.md
  - In your own package:
      - embedding.md
      - cython.md
  - Reference:
      - api.md
      - model-format.md
      - validation.md
      - benchmarks.md
      - internals.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the theme's fonts would come from another site
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search:
      separator: '[\s\-.,()]+'  # so that "brier_score" finds dsurv.metrics.brier_score
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # it would import builds that the CPU cannot run
            docstring_style: null
            extensions: [docs/hooks/docstrings.py]
            heading_level: 3
            inherited_members: true
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
