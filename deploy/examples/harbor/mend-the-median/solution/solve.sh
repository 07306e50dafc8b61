#!/bin/bash
cat > /app/stats.py << 'END'
def median(numbers):
    ordered = sorted(numbers)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
END
