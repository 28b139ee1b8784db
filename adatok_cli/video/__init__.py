"""Reading and writing ordinary video files. The only code that imports PyAV."""
