site_name: gaitzoo
site_dir: build/site
theme: {name: readthedocs}
validation: {anchors: warn, omitted_files: warn, unrecognized_links: warn}
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            merge_init_into_class: true
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
nav:
  - index.md
  - getting-started.md
  - Guides:
      - gallery.md
      - video.md
      - finetuning.md
      - labels.md
      - changing-models.md
      - transformers.md
      - training.md
      - evaluation.md
      - pretraining.md
      - embedding.md
      - export.md
      - from-opengait.md
      - responsible-use.md
  - Reference:
      - scores.md
      - performance.md
      - models.md
      - data.md
      - blocks.md
      - gat.md
      - sillang.md
      - contributing.md
  - Python API:
      - api/gaitzoo.md
      - api/data.md
      - api/models.md
      - api/layers.md
      - api/inference.md
      - api/training.md
      - api/extras.md
