"""Tools that measure, diagnose and tune the product from outside: probe, report, turns, distill."""
