project:
  type: website
  output-dir: _docs
  render: ["**/*.ipynb", "**/*.md", figures/README.md, hyperkendall/assets/lidc/README.md]

website:
  title: hyperkendall
  page-navigation: true
  navbar:
    background: primary
    search: true
    left:
      - text: Gallery
        href: figures/README.md
      - text: API
        href: api/index.html
  sidebar:
    style: floating
    collapse-level: 1
    contents:
      - index.ipynb
      - { section: Start, contents: 1_start/*.ipynb }
      - { section: HyperUL, contents: 2_hyperul/*.ipynb }
      - { section: The Kendall U-Net, contents: 3_kendall/*.ipynb }
      - { section: Beyond the papers, contents: 4_beyond/*.ipynb }
      - { section: The reproduction, contents: 5_reproduction/*.ipynb }
      - { section: Reading data, contents: 6_data/*.ipynb }
      - { section: Training, contents: 7_training/*.ipynb }
      - { section: Predicting and scoring, contents: 8_predicting/*.ipynb }
      - { section: Reference, contents: 9_reference/*.ipynb }

format:
  html:
    theme: cosmo
    toc: true
    css: book.css
    html-math-method: mathml  # which needs no script, so the book reads offline
    grid:
      body-width: 940px

filters: [fold_imports.lua, book_links.lua]

execute:
  enabled: false
