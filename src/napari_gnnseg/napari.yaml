name: napari-gnnseg
display_name: GNN Segmentation
categories: [Segmentation]
contributions:
  commands:
    - id: napari-gnnseg.segment
      title: Segment
      python_name: napari_gnnseg.widgets.segment:SegmentWidget
    - id: napari-gnnseg.refine
      title: Refine masks
      python_name: napari_gnnseg.widgets.refine:RefineWidget
    - id: napari-gnnseg.astronaut
      title: Astronaut
      python_name: napari_gnnseg.samples:astronaut
    - id: napari-gnnseg.coffee
      title: Coffee
      python_name: napari_gnnseg.samples:coffee
    - id: napari-gnnseg.moving_objects
      title: Moving objects
      python_name: napari_gnnseg.samples:moving_objects
  widgets:
    - command: napari-gnnseg.segment
      display_name: Segment
    - command: napari-gnnseg.refine
      display_name: Refine masks
  menus:
    napari/layers/filter:
      - command: napari-gnnseg.refine
    napari/layers/segment:
      - command: napari-gnnseg.segment
  sample_data:
    - command: napari-gnnseg.astronaut
      key: astronaut
      display_name: Astronaut (photograph)
    - command: napari-gnnseg.coffee
      key: coffee
      display_name: Coffee (photograph)
    - command: napari-gnnseg.moving_objects
      key: moving_objects
      display_name: Moving objects (movie)
