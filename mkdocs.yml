site_name: onnxwright
use_directory_urls: false # The site then works from a folder too, with no server.
site_dir: build/site

nav:
  - Start: index.md
  - Tasks:
      - Ship a classifier: ship-classifier.md
      - Ship a language model: ship-language-model.md
      - Ship to another runtime: ship-to-runtime.md
      - Find what broke: find-what-broke.md
      - Recipes: recipes.md
      - Moving over: migrating.md
  - Reference:
      - Options and promises: optimizing.md
      - Quantizing: quantization.md
      - Targets: targets.md
      - onnxruntime and float16: deployment.md
      - Opsets: opsets.md
      - Changing fixed sizes: sizes.md
      - Checking: checking.md
      - Timing: timing.md
      - Logs: logs.md
      - The report: report.md
      - Model files: files.md
      - What is rewritten: standard-patterns.md
      - Layouts: layout.md
      - Pattern reference: pattern-reference.md
      - Benchmarks: benchmarks.md
  - The library:
      - Building graphs: builder.md
      - Writing patterns: patterns.md
      - Shape inference: shapes.md
      - Expressions: expressions.md
      - Execution plans: plan.md
      - Python API: api.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
