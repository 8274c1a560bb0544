<annotation>
<object><name>blue</name><bndbox><xmin>0</xmin><ymin>6</ymin><xmax>20</xmax><ymax>27</ymax></bndbox></object>
<object><name>green</name><bndbox><xmin>33</xmin><ymin>12</ymin><xmax>46</xmax><ymax>28</ymax></bndbox></object>
</annotation>