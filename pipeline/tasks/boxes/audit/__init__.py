"""--mode audit for the tasks with boxes: finding the faults in their labels, and putting them right."""
