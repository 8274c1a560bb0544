<annotation>
<object><name>green</name><bndbox><xmin>4</xmin><ymin>0</ymin><xmax>23</xmax><ymax>20</ymax></bndbox></object>
<object><name>red</name><bndbox><xmin>26</xmin><ymin>6</ymin><xmax>47</xmax><ymax>27</ymax></bndbox></object>
</annotation>