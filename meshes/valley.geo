// A valley, 3 km by 1.4 km: a gravel floor between silt slopes, with a river along it.
size = 90;

Point(1) = {0, 0, 0, size};       Point(2) = {3000, 0, 0, size};
Point(3) = {3000, 350, 0, size};  Point(4) = {3000, 600, 0, size};
Point(5) = {3000, 950, 0, size};  Point(6) = {3000, 1400, 0, size};
Point(7) = {0, 1400, 0, size};    Point(8) = {0, 1000, 0, size};
Point(9) = {0, 750, 0, size};     Point(10) = {0, 450, 0, size};
Point(11) = {1500, 300, 0, size}; Point(12) = {1500, 1100, 0, size};
Point(13) = {1000, 550, 0, size}; Point(14) = {2100, 700, 0, size};

For i In {1:9}
  Line(i) = {i, i + 1};
EndFor
Line(10) = {10, 1};
Spline(11) = {10, 11, 3};      // the gravel's southern edge
Spline(12) = {9, 13, 14, 4};   // the river
Spline(13) = {8, 12, 5};       // the gravel's northern edge

Curve Loop(1) = {1, 2, -11, 10};     Plane Surface(1) = {1};
Curve Loop(2) = {11, 3, -12, 9};     Plane Surface(2) = {2};
Curve Loop(3) = {12, 4, -13, 8};     Plane Surface(3) = {3};
Curve Loop(4) = {13, 5, 6, 7};       Plane Surface(4) = {4};

Physical Surface("Silt") = {1, 4};
Physical Surface("Gravel") = {2, 3};
Physical Curve("River") = {12};
