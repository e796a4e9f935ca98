site_name: wsi-pipeline
site_description: Find abnormal cells in cervical cytology slides
site_dir: build/manual
strict: true
use_directory_urls: false  # so that it can be read from a folder, with no server
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
exclude_docs: hooks.py
hooks: [docs/hooks.py]

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host
  navigation_depth: 2

markdown_extensions: [pymdownx.superfences, {toc: {toc_depth: 2}}]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_source: false, separate_signature: true, show_signature_annotations: true}

nav:
  - index.md
  - Daily work:
      - first-slide.md
      - report.md
      - screening.md
      - triage.md
      - reviewing.md
      - qupath.md
  - Your lab:
      - adapting.md
      - validating.md
      - training.md
      - service.md
      - clusters.md
  - Evidence:
      - model-card.md
      - benchmarks.md
      - paper.md
      - classifiers.md
  - Look up:
      - commands.md
      - reference.md
      - python.md
      - python-reference.md
      - slide-formats.md
      - annotation-formats.md
      - stored-formats.md
      - architecture.md
