<annotation>
<object><name>blue</name><bndbox><xmin>6</xmin><ymin>8</ymin><xmax>21</xmax><ymax>27</ymax></bndbox></object>
<object><name>green</name><bndbox><xmin>30</xmin><ymin>7</ymin><xmax>49</xmax><ymax>22</ymax></bndbox></object>
</annotation>