"""Grid Engine.

Its exit statuses and messages prove nothing: several failures exit 0 and print "modified", and
several harmless repeats exit 1. So every change here is judged by reading the state back.
"""
