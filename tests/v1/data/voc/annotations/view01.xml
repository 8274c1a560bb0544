<annotation>
<object><name>green</name><bndbox><xmin>6</xmin><ymin>12</ymin><xmax>19</xmax><ymax>23</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>27</xmin><ymin>9</ymin><xmax>42</xmax><ymax>26</ymax></bndbox></object>
</annotation>