<annotation>
<object><name>red</name><bndbox><xmin>5</xmin><ymin>7</ymin><xmax>24</xmax><ymax>22</ymax></bndbox></object>
<object><name>blue</name><bndbox><xmin>25</xmin><ymin>0</ymin><xmax>41</xmax><ymax>15</ymax></bndbox></object>
</annotation>