"""Back ends turn the compiler's plan into a program for one kind of device."""
