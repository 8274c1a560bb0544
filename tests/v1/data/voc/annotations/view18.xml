<annotation>
<object><name>blue</name><bndbox><xmin>9</xmin><ymin>13</ymin><xmax>19</xmax><ymax>26</ymax></bndbox></object>
<object><name>green</name><bndbox><xmin>26</xmin><ymin>7</ymin><xmax>37</xmax><ymax>29</ymax></bndbox></object>
</annotation>