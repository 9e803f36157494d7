data:
  format: npy
  train: {images: x.npy, labels: y.npy}
  valid: 20%
model:
  layers: [linear: 2]
batch: {global: 8, micro: 8}
lr: {base: 0.1}
train: {duration: 4 steps, precision: fp32}
parallel: {backend: cpu, devices: 1, threads: 1}
