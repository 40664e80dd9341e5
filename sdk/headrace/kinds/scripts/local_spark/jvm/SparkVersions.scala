package headrace.spark

import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.types.StructType

/** What only later versions of Spark have. Declared here too, `override` compiles with any. */
object SparkVersions {
  private[spark] object Missing { trait ParameterContext }
  import Missing._

  object Found {
    import org.apache.spark.sql.catalyst.parser._ // which hides the one above, from Spark 4.1 on
    type Parameters = ParameterContext
  }

  type LaterParser = {
    def parsePlanWithParameters(text: String, parameters: Found.Parameters): LogicalPlan
    def parseRoutineParam(text: String): StructType
  }

  trait ParsesParameters {
    def parsePlanWithParameters(text: String, parameters: Found.Parameters): LogicalPlan
  }

  trait AltersSchemas {
    def alterTableSchema(db: String, table: String, schema: StructType): Unit
  }
}
