"""What the file tools run in a container. The host reads these as text, and sends each as one script.

They may import each other, on one line, and otherwise only what the sandbox has. Their imports choose the template.
"""
