name: napari-gnnseg
display_name: GNN Segmentation
categories: [Segmentation]
contributions:
  commands:
    - id: napari-gnnseg.segment
      title: Segment
      python_name: napari_gnnseg.widgets.segment.widget:SegmentWidget
    - id: napari-gnnseg.refine
      title: Refine masks
      python_name: napari_gnnseg.widgets.refine:RefineWidget
    - id: napari-gnnseg.link
      title: Link
      python_name: napari_gnnseg.widgets.link:LinkWidget
    - id: napari-gnnseg.lineage
      title: Lineage tree
      python_name: napari_gnnseg.widgets.lineage:LineageWidget
    - id: napari-gnnseg.measure
      title: Measure
      python_name: napari_gnnseg.widgets.measuring.measure:MeasureWidget
    - id: napari-gnnseg.score
      title: Score
      python_name: napari_gnnseg.widgets.measuring.score:ScoreWidget
    - id: napari-gnnseg.export_objects
      title: Export objects
      python_name: napari_gnnseg.widgets.measuring.export:ExportWidget
    - id: napari-gnnseg.astronaut
      title: Astronaut
      python_name: napari_gnnseg.plugin.samples:astronaut
    - id: napari-gnnseg.coffee
      title: Coffee
      python_name: napari_gnnseg.plugin.samples:coffee
    - id: napari-gnnseg.moving_objects
      title: Moving objects
      python_name: napari_gnnseg.plugin.samples:moving_objects
    - id: napari-gnnseg.nuclei_3d
      title: Nuclei (3D)
      python_name: napari_gnnseg.plugin.samples:nuclei_3d
    - id: napari-gnnseg.time_lapse
      title: Dividing nuclei (time-lapse)
      python_name: napari_gnnseg.plugin.samples:time_lapse
    - id: napari-gnnseg.noisy_masks
      title: Noisy masks (movie)
      python_name: napari_gnnseg.plugin.samples:noisy_masks
    - id: napari-gnnseg.teach
      title: Teach
      python_name: napari_gnnseg.widgets.teach:TeachWidget
    - id: napari-gnnseg.read
      title: Open with axes and calibration
      python_name: napari_gnnseg.plugin.reader_writer:get_reader
    - id: napari-gnnseg.write
      title: Save labels with axes and calibration
      python_name: napari_gnnseg.plugin.reader_writer:write_layer
    - id: napari-gnnseg.export
      title: Export outlines, a table or tracks
      python_name: napari_gnnseg.plugin.reader_writer:export_layer
    - id: napari-gnnseg.proofread
      title: Proofread labels
      python_name: napari_gnnseg.widgets.segment.proofreading:proofread_selected
    - id: napari-gnnseg.read_work
      title: Open saved work
      python_name: napari_gnnseg.widgets.segment.work_files:get_reader
    - id: napari-gnnseg.write_work
      title: Save work
      python_name: napari_gnnseg.widgets.segment.work_files:write_layer
  readers:
    - command: napari-gnnseg.read_work
      filename_patterns: ["*.gnnseg"]
    - command: napari-gnnseg.read
      accepts_directories: true
      filename_patterns: [
        "*.tif", "*.tiff", "*.btf", "*.tf2", "*.tf8", "*.ptif", "*.ptiff",
        "*.lsm", "*.stk", "*.svs", "*.scn", "*.ndpi", "*.bif", "*.qptiff", "*.czi", "*.nd2", "*.lif",
        # napari asks which reader to use for any name that matches, and of pictures only a PNG can hold our labels.
        "*.png",
        "*.zarr", "*.h5", "*.hdf5", "*.hdf", "*.mp4", "*.mov", "*.avi", "*.mkv",
      ]
  writers:
    - command: napari-gnnseg.write
      display_name: calibrated labels
      layer_types: [labels]
      filename_extensions: [.tif, .tiff, .zarr, .h5, .hdf5, .hdf]
    - command: napari-gnnseg.export
      display_name: outlines, table or tracks
      layer_types: [labels]
      filename_extensions: [.geff, .csv, .geojson, .zip, .json]
    - command: napari-gnnseg.write_work
      display_name: saved work
      layer_types: [labels]
      filename_extensions: [.gnnseg]
  widgets:
    - command: napari-gnnseg.segment
      display_name: Segment
      tabify: true
    - command: napari-gnnseg.refine
      display_name: Refine masks
    - command: napari-gnnseg.teach
      display_name: Teach
      tabify: true
    - command: napari-gnnseg.link
      display_name: Link
    - command: napari-gnnseg.lineage
      display_name: Lineage tree
    - command: napari-gnnseg.measure
      display_name: Measure
      tabify: true
    - command: napari-gnnseg.score
      display_name: Score
      tabify: true
    - command: napari-gnnseg.export_objects
      display_name: Export objects
      tabify: true
  menus:
    napari/layers/measure:
      - command: napari-gnnseg.measure
      - command: napari-gnnseg.score
      - command: napari-gnnseg.export_objects
    napari/layers/filter:
      - command: napari-gnnseg.refine
    napari/layers/segment:
      - command: napari-gnnseg.segment
      - command: napari-gnnseg.proofread
      - command: napari-gnnseg.teach
    napari/layers/track:
      - command: napari-gnnseg.link
      - command: napari-gnnseg.lineage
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
    - command: napari-gnnseg.nuclei_3d
      key: nuclei_3d
      display_name: Nuclei (3D)
    - command: napari-gnnseg.time_lapse
      key: time_lapse
      display_name: Dividing nuclei (time-lapse)
    - command: napari-gnnseg.noisy_masks
      key: noisy_masks
      display_name: Noisy masks (movie)
