"""`rls-service demo`. `command` feeds the simulated `plant` to a throwaway `server`, and shows a `view`."""
