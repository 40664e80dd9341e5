"""FileArrival: watching a folder, on disk or at a URL, for complete files.

`file_arrival` is the constructor. `folder_watcher` and `store_watcher` run in the trigger service.
"""
