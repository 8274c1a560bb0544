<annotation>
<object><name>blue</name><bndbox><xmin>0</xmin><ymin>5</ymin><xmax>12</xmax><ymax>27</ymax></bndbox></object>
<object><name>green</name><bndbox><xmin>30</xmin><ymin>14</ymin><xmax>49</xmax><ymax>29</ymax></bndbox></object>
</annotation>