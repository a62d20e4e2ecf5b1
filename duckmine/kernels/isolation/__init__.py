"""The isolation forest (Liu, Ting and Zhou, 2008): rows that few random cuts set apart are outliers."""
