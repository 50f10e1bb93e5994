Chart:
  type: object
  description: The data that a matplotlib figure shows.
  required: [version, title, axes]
  properties:
    version: {type: integer}
    title: {type: string}
    axes:
      type: array
      items:
        type: object
        required: [title, series]
        properties:
          title: {type: string}
          x: {$ref: '#/components/schemas/ChartAxis'}
          "y": {$ref: '#/components/schemas/ChartAxis'}
          series: {type: array, items: {$ref: '#/components/schemas/ChartSeries'}}
          partial: {type: boolean, description: The panel shows more than its series.}
          too_large: {type: boolean, description: Its series are left out for their size.}
ChartAxis:
  type: object
  required: [label, scale, ticks, tick_labels]
  properties:
    label: {type: string}
    scale: {type: string, description: "datetime, categorical, or one of matplotlib's, such as linear or log."}
    ticks: {type: array, items: {}, description: 'Numbers, or times as strings.'}
    tick_labels: {type: array, items: {type: string}}
ChartSeries:
  type: object
  required: [type, label]
  properties:
    type: {type: string, enum: [line, scatter, bar, pie, box]}
    label: {type: string}
    horizontal: {type: boolean}
    points:
      type: array
      description: Pairs of x and y. Each is a number, a string for a time or a category, or null at a gap.
      items: {type: array, items: {nullable: true}}
    bars:
      type: array
      items:
        type: object
        required: [label, value]
        properties:
          label: {type: string}
          value: {type: number, nullable: true}
          base: {type: number, description: Where a stacked bar begins.}
          edges: {type: array, items: {}, description: A bin's two ends.}
    slices:
      type: array
      items:
        type: object
        required: [label, angle, radius]
        properties:
          label: {type: string}
          angle: {type: number, description: In degrees.}
          radius: {type: number}
    boxes:
      type: array
      items:
        type: object
        required: [label, min, first_quartile, median, third_quartile, max]
        properties:
          label: {type: string}
          min: {type: number}
          first_quartile: {type: number}
          median: {type: number}
          third_quartile: {type: number}
          max: {type: number}
          outliers: {type: array, items: {type: number}, description: Absent if the plot hides them.}
