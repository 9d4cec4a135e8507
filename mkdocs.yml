site_name: Ampere
site_description: A Python library for agents that can be watched, stopped, resumed and trusted.
use_directory_urls: false

theme:
  name: material
  font: false # so that reading it fetches nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: indigo }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: indigo }

markdown_extensions:
  - attr_list
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

hooks: [tools/site_pages.py, tools/site_llms.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., examples]
          options:
            filters: ["!^_", "!^model_config$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true # a field's name and type often say it all
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Guides:
      - index.md
      - start.md
      - chat.md
      - guarded-tool.md
      - research.md
      - testing.md
      - first-eval.md
      - production.md
      - migrating.md
  - Reference:
      - Agents: [agents.md, runtime.md, hooks.md, hand-offs.md, sparks.md, plugins.md]
      - Models: [models.md, providers.md, routing.md, budgets.md]
      - Memory: [conversations.md, memory.md, documents.md]
      - Control: [permissions.md, people.md, tenants.md, access.md]
      - Recovery: [durability.md, recovery.md]
      - Serving and watching:
          [serving.md, ui.md, api.md, projections.md, operations.md, opentelemetry.md]
      - Teams and evaluation: [arcs.md, board.md, evals.md, evaluation.md]
      - Storage: [log.md, postgres.md, upkeep.md, backups.md]
      - commands.md
      - limits.md
  - Python API:
      - python/ampere.md
      - python/ampere.arcs.md
      - python/ampere.cli.md
      - python/ampere.config.md
      - python/ampere.evals.md
      - python/ampere.events.md
      - python/ampere.models.md
      - python/ampere.plugins.md
      - python/ampere.projections.md
      - python/ampere.serving.md
      - python/ampere.surfaces.md
      - python/ampere.testing.md
      - python/ampere.ui.md
      - python/ampere_amplifier.md
      - python/ampere_gamebrain.md
      - python/ampere_meditator.md
  - Apps:
      - amplifier.md
      - Meditator: [meditator.md, first-mind.md, archml.md, covenant.md]
      - The game brain: [gamebrain.md, gamebrain-contract.md, gamebrain-knowledge.md, freeciv.md]
  - Project: [benchmarks.md, compatibility.md, architecture.md]
