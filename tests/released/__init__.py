"""What has been released, written out as literals. Add to these; never change or remove one."""
