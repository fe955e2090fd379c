project:
  type: website
  output-dir: _docs

website:
  title: hyperkendall
  page-navigation: true
  navbar:
    background: primary
    search: true
    left:
      - text: API
        href: api/index.html
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - 00_basics.ipynb
      - { section: Geometry, contents: 01_geometry/*.ipynb }
      - { section: Losses, contents: 02_losses/*.ipynb }
      - { section: Models, contents: 03_models/*.ipynb }
      - { section: Data, contents: 04_data/*.ipynb }
      - { section: Metrics, contents: 05_metrics/*.ipynb }
      - { section: Training, contents: 06_training/*.ipynb }
      - { section: The methods at work, contents: 07_papers/*.ipynb }
      - { section: The reproduction, contents: 08_reproduction/*.ipynb }
      - { section: Verdicts, contents: 09_verdicts/*.ipynb }
      - 10_cli.ipynb
      - { section: Tutorials, contents: 11_tutorials/*.ipynb }

format:
  html:
    theme: cosmo
    toc: true
    css: book.css
    html-math-method: mathml  # which needs no script, so the book reads offline
    grid:
      body-width: 940px

filters: [fold_imports.lua]

execute:
  enabled: false
