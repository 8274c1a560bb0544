<annotation>
<object><name>red</name><bndbox><xmin>5</xmin><ymin>12</ymin><xmax>21</xmax><ymax>26</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>32</xmin><ymin>9</ymin><xmax>46</xmax><ymax>27</ymax></bndbox></object>
</annotation>