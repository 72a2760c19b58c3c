"""Files of rows and of results. Those of Arrow's formats are in `tfc._data.arrow`."""
