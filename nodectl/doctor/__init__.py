"""The checks of `nodectl doctor`. Each yields what it finds amiss, and changes nothing."""
