site_name: napari-gnnseg
theme: readthedocs
nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Using it:
      - In napari: napari.md
      - Python and the command line: usage.md
      - Correcting labels in Python: correcting.md
      - Microscopy: microscopy.md
      - Tracking and lineages: tracking.md
      - Measuring, scoring and exporting: measuring.md
      - Moving objects: video.md
      - Refining masks: refine.md
      - Files: files.md
      - Outputs and batches: batches.md
      - Large data and clusters: large.md
      - Platforms and GPUs: devices.md
      - Models: models.md
      - Glossary: glossary.md
  - How well it works:
      - The method: method.md
      - Results: results.md
      - The papers' experiments: paper.md
  - For developers:
      - API reference: api.md
      - graph_ops: graph_ops.md
      - Your own DGL graphs: dgl.md
      - Training and scoring: training.md
      - Contributing: contributing.md
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., src]
          options:
            docstring_style: numpy
            docstring_options:
              warnings: false
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
validation:
  anchors: warn
