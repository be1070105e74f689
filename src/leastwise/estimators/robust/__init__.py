"""Fits that set junk rows aside: the MM estimate, and Huber's."""
