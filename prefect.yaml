# Deployments for a Prefect work pool. Set the paths and the pool's name, then:
#
#     prefect deploy --all
#
# The pool's workers need listing2vec installed, and no checkout: the entry points are modules.
#
# Start the worker with `--limit 1`, so that a run that falls due during another waits. Do not give
# a deployment a `concurrency_limit`: the server holds its lease in memory, and a run crashes when a
# restart of the server loses it.
name: listing2vec

pull:
  # Relative paths below start here.
  - prefect.deployments.steps.set_working_directory:
      directory: /srv/listing2vec

deployments:
  - name: nightly
    entrypoint: listing2vec_pipelines.retrain.retrain
    work_pool:
      name: listing2vec
    schedules:
      - cron: "0 3 * * *"
        timezone: UTC
    parameters:
      job:
        events: [logs/]
        listings: listings.csv
        config: listing2vec.toml
        store: store

  - name: daily
    entrypoint: listing2vec_pipelines.features.export_features
    work_pool:
      name: listing2vec
    schedules:
      - cron: "0 6 * * *"
        timezone: UTC
    parameters:
      events: [logs/]
      config: listing2vec.toml
      store: store
      out: features/
