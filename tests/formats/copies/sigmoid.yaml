extends: recipe.yaml
model:
  layers: [linear: 2, sigmoid]
